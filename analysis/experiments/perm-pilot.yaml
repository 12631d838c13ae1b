# Which settings let direct training learn PERM from plentiful data?
family: perm
measure_subtasks: false
budgets: [128k]
seeds: 2
model: {layers: 4}
train: {steps: 4000, batch_size: 128, eval_every: 500}
arms:
  alone: {}
  wide: {model: {width: 128, heads: 4, feed_forward: 256}}
  mixed: {subtasks: {perm-pe: {budget: 16k, weight: 0.33}, pem: {budget: 16k, weight: 0.33}, per: {budget: 16k, weight: 0.33}}}
axes:
  train.muon_learning_rate: [0.007, 0.02]
