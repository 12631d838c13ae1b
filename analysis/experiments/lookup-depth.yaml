# How N* grows with the number of lookups in a row. Four tables keep the deepest within reach of a core.
family: lookup
model: 50k
sizes: {tables: 4}
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
search: {low: 100, high: 6k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  single-lookup: {search: {low: 50, high: 200, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
arms:
  alone: {}
  # All depths from the first step.
  curriculum: {curriculum: {size: depth, steps: 0}}
axes:
  sizes.depth: [2, 3, 4]
