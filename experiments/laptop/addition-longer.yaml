# Does long addition, learned with a scratchpad on 1 to 8 digits, carry over to longer operands?
family: addition
sizes: {digits: [1, 8]}
model: 50k
train:
  batch_size: 16
  steps: 4000
  eval_every: 1000
  stop_at: null
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
data: {validation_size: 200, test_size: 200}
budgets: [16k]
tests:
  longer: {sizes: {digits: [9, 10, 12, 16]}}
arms:
  plain: {format: scratchpad}
  plain-no-positions: {format: scratchpad, model: {positions: none}}
  marks: {format: scratchpad, sizes: {marks: true}}
  marks-no-positions: {format: scratchpad, sizes: {marks: true}, model: {positions: none}}
