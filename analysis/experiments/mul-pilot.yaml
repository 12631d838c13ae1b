# Which settings let direct training learn MUL from plentiful data?
family: mul
measure_subtasks: false
budgets: [64k]
seeds: 2
model: {layers: 4}
data: {test_size: 800}
train: {steps: 4000, batch_size: 512, eval_every: 500}
arms:
  alone: {}
  wide: {model: {width: 128, heads: 4, feed_forward: 256}}
  two-by-two: {sizes: {digits: [1, 2]}, budgets: [7k]}
axes:
  train.muon_learning_rate: [0.007, 0.02]
