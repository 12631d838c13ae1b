# Which settings train MUL best? The choice is made on validation data, with a seed that the study does not use.
family: mul
measure_subtasks: false
model: {layers: 4, heads: 4}
data: {test_size: 800}
train:
  batch_size: 128
  max_steps: 8k
  eval_every: 500
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [16k]
seeds: [10]
arms:
  batch-128: {}
  batch-128-slow: {train: {muon_learning_rate: 0.007}}
  batch-128-slower-decay: {train: {muon_learning_rate: 0.003, weight_decay: 0.5}}
  batch-256: {train: {batch_size: 256, decay_share: 0.5, min_steps: 4k}}
  batch-256-decay: {train: {batch_size: 256, decay_share: 0.5, min_steps: 4k, weight_decay: 0.3}}
