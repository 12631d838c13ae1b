# Which recipe learns HSS best from a third of the samples that direct training needs?
# The choice is made on validation data, with a seed that the studies do not use.
family: hss
model: 50k
measure_subtasks: false
train: {max_steps: 8k}
budgets: [500]
seeds: [10]
arms:
  plain: {}
  decay: {train: {weight_decay: 0.5}}
  looped: {model: {width: 64, feed_forward: 160, layers: 4, share_layers: true}}
  curriculum: {curriculum: digits}
