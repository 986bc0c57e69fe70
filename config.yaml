# The demo: drawn birds and two small models, for a laptop. docs/settings.md explains every key.
# In your own --configfile, each top-level key replaces the one here whole.
version: 1

datasets:  # presets, or a folder or table of your own
  - {name: drawn-birds, order_for: {smolvlm-256m: best-last}}  # docs/results.md says how this was chosen
  - drawn-birds-vqa
models: [smolvlm-256m]  # presets, Hugging Face ids, or mappings
encoder: siglip-base
methods: [none, random, rices, muier, mmices, circles]

shots: 8                    # examples per prompt
counterfactual_shots: null  # how many of them circles finds by caption; null is half
attributes: 1               # attributes that share those
temperature: 0
prompts: null               # full, short or a folder of templates; null is the model's own default
answers: constrained        # or free: whether a closed set of labels restricts decoding
scoring: standard           # or paper
duplicates: drop            # or keep: an example that two searches both find; drop refills the budget
exif: apply                 # or ignore
bad_images: error           # or skip, which lists them and reports the count

limit: null                 # queries per data set, as a seeded sample
seed: 0
seeds: null                 # 3 repeats each cell on the same queries, and shows mean ± sd
against: rices              # the reference of the paired tests
shards: null                # jobs that share a batch of model calls; null is as few as fit in a day

experiments:
  table5: {repeats: 2}  # the paper has 5
  scarcity: {removed: [0, 0.25, 0.5, 0.75]}
  budget: {ir: [2, 4], cir: [1, 2, 4], heatmap_cir: [2, 4], attributes: [1, 2]}  # without these, it scales to `shots`
  # mine: {vary: {shots: [2, 4, 8], methods: [rices, circles]}}  # your own grid: results/mine.csv and .png

report:
  include: [table1, frontier, diagnostics, table2, table3, table4, table5, table6, table7, table8, table9, table10,
            table11, figure3, figure4, figure5, figure6, figure7]
