# The paper's set-up. It sets every key, so that nothing of the demo leaks in. See docs/paper.md.
version: 1

datasets: [cub, flowers, okvqa, vizwiz]
models: [gemma3-4b, gemma3-12b, qwen2.5-vl-3b, qwen2.5-vl-7b]
encoder: vit-g-14
methods: [none, random, rices, muier, mmices, circles]

shots: 32
counterfactual_shots: 16
attributes: 1
temperature: 0
prompts: full
answers: free
scoring: paper
metric: null
duplicates: keep
exif: ignore
bad_images: error

removed: 0
similarity: image
question_similarity: true
captions: osrcir
attribute_source: model
attributes_as_text: false
votes: 1
repeat: 0
one_per_image: false
example_images: true
shuffle_labels: false
random_counterfactuals: false
shuffle_captions: false
diversity: 0.5
shift_weight: 1.0
dpp_scale: 0.05
mdl_sets: 5
contrast_classes: 4
cascade_share: 0.15
cascade_method: rices
image_encoders: []
order: best-first
turns: false
shortlist: null
wording: null
prompt_wording: 1
per_class: null
label_noise: 0
shortcut_strength: null
fused_method: rices
trial_calls: 256

limit: null
seed: 0
seeds: null
against: rices
shards: null
job_hours: 24
preflight: true
style: null
display_names: {}
figure_width: null
stored_only: false

experiments:
  table2: {datasets: [okvqa, vizwiz]}
  table3: {models: [gemma3-4b, qwen2.5-vl-3b]}
  table4: {models: [gemma3-4b, gemma3-12b], votes: 3}
  table5: {models: [gemma3-4b], repeats: 5}
  table6: {datasets: [cub], models: [gemma3-4b, gemma3-12b]}
  table7: {models: [gemma3-4b]}
  table8: {datasets: [okvqa, vizwiz], models: [gemma3-4b]}
  table9: {models: [gemma3-4b]}
  table10: {datasets: [scienceqa], models: [qwen2.5-vl-3b, qwen2.5-vl-7b]}
  table11: {models: [gemma3-27b]}
  figure3: {datasets: [cub], models: [gemma3-4b]}
  scarcity: {datasets: [cub], removed: [0, 0.25, 0.5, 0.75]}
  figure5: {datasets: [cub], models: [gemma3-4b, gemma3-12b]}
  budget:
    datasets: [cub]
    models: [gemma3-4b]
    ir: [4, 8, 16]
    cir: [4, 8, 12, 16]
    heatmap_cir: [4, 8, 16]
    attributes: [1, 2, 4]
  figure7: {datasets: [cub], models: [gemma3-4b]}

report:
  include: [table1, frontier, diagnostics, table2, table3, table4, table5, table6, table7, table8, table9, table10,
            table11, figure3, figure4, figure5, figure6, figure7]
  queries: 50
