# How many of MUL's test problems are trained on with independent draws, the paper's protocol.
family: mul
measure_subtasks: false
model: {layers: 4, heads: 4}
data: {test_size: 800}
train:
  steps: 5000
  batch_size: 256
  decay_share: 0.5
  eval_every: 500
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
budgets: [4k, 16k]
seeds: 1
arms:
  iid: {data: {split: iid}}
