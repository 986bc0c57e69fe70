# The first step towards the paper: two cells of its Table 1 on a sample, sized for an hour on one GPU of 24 GB.
# It shows that your set-up works. 200 queries are too few to settle a gain of three points. See docs/paper.md.
version: 1

datasets: [cub]
models: [qwen2.5-vl-3b]  # it needs no token
methods: [rices, circles]
limit: 200

# The rest is as in paper.yaml.
encoder: vit-g-14
shots: 32
counterfactual_shots: 16
prompts: full
answers: free
scoring: paper
duplicates: keep
exif: ignore
order: best-first

report:
  include: [table1]
