family: hss
budgets: [16]
seeds: 1
model: {width: 8, layers: 1, heads: 2, feed_forward: 16}
data: {validation_size: 40, test_size: 50}
train: {steps: auto, min_steps: 8, max_steps: 32, batch_size: 8, eval_every: 4, warmup_steps: 2}
tests:
  longer: {sizes: {digits: [6, 7]}}
