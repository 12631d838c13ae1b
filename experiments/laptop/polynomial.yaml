# Evaluating polynomials, direct against a scratchpad (Nye et al. 2021).
family: polynomial
train:
  batch_size: 16
  max_steps: 8k    # a low cap, since direct runs may never fit their samples
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
data: {validation_size: 200, test_size: 500}
budgets: [250, 4k]
seeds: 1
arms:
  direct: {}
  scratchpad: {format: scratchpad}
