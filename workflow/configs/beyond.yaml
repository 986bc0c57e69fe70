# The baselines, controls and methods that the paper left out. Give it after another config; see docs/methods.md.
methods:
  [rices, circles, majority, clip-zero-shot, knn, linear-probe, mmices-original, diverse, contrast, cascade,
   rices+no-images, rices+shuffled-labels]
