# The ways to choose examples that came after the paper, beside RICES and CIRCLES. Give it after another config.
# Table 1 says whether they help the model, and the selection table what they choose. See docs/selection.md.
methods:
  - rices
  - circles
  - circles-shift
  - circles-sweep
  - circles-sweep+random-counterfactuals
  - circles-sweep+shuffled-captions
  - similar-question
  - dpp
  - mdl
  - {name: rices-calibrated, method: rices, settings: {answers: calibrated}}
  - same-class  # an oracle, for an upper bound
report:
  include: [table1, frontier, selection]
