# How PEN's N* grows with the hops. Each number of hops has the fewest pairs that it allows, in the sub-tasks and the curriculum too.
family: pen
sizes: {pairs: null}
# The copying tasks have neither size, so their runs are those of laptop/pen.
search: {low: 100, high: 1k, limit: 64k, precision: 2.5, min_runs: 6, max_runs: 7, parallel: 1}
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
tasks:
  pen:
    search: {low: 250, high: 16k, limit: 64k, precision: 2.5, min_runs: 6, max_runs: 7, parallel: 1}
    train: {max_steps: 32k}
arms:
  alone: {}
  # It did best of recipes-pen.yaml.
  curriculum: {curriculum: {size: hops, steps: 1000}}
axes:
  sizes.hops: [1, 2, 3, 4]
