# Three architectures of about 50K parameters on two lookups in a row, and on pairs of tables that were held out.
family: lookup
measure_subtasks: false
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [800, 1600, 3200, 12800]
seeds: 2
tests:
  new-pairs: {combinations: 0.2}
arms:
  llama: {model: 50k}
  looped: {model: {width: 64, feed_forward: 160, layers: 4, share_layers: true}}
  lstm: {model: {architecture: lstm, width: 54, layers: 2}}
