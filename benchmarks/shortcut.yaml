# The measurements behind "Beyond CIRCLES" in docs/results.md. Give it after the config `shortcut`.
methods:
  - rices
  - circles
  - circles+random-counterfactuals
  - circles+shuffled-captions
  - circles-shift
  - circles-sweep
  - contrast
  - {name: sweep-true-attribute, method: circles-sweep, settings: {attribute_source: oracle}}
experiments:
  counterfactuals:  # the top 4 of the whole pool
    layout: selection
    against: circles
    vary:
      methods: [circles, circles-shift]
      attribute_source: [oracle, model]
      counterfactual_shots: [4]
      shortcut_strength: [null]
  learners:
    layout: selection
    seeds: 5
    vary: {shots: [4, 8]}
