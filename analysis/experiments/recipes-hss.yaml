# Which recipe learns HSS best from a third of the samples that direct training needs?
# The choice is made on validation data, with a seed that the studies do not use.
family: hss
model: 50k
measure_subtasks: false
train:
  max_steps: 8k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [500]
seeds: [10]
arms:
  plain: {}
  decay: {train: {weight_decay: 0.5}}
  looped: {model: {width: 64, feed_forward: 160, layers: 4, share_layers: true}}
  curriculum: {curriculum: digits}
