# Einstein's puzzle with three houses: direct, chain of thought, and PENCIL (Yang et al. 2025).
family: puzzle
train:
  batch_size: 8
  max_steps: 4k    # a low cap, since a trace has over 300 tokens
  eval_every: 500
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
data: {validation_size: 200, test_size: 300}
budgets: [4k]
seeds: 1
arms:
  direct: {}
  cot: {format: scratchpad}
  pencil: {format: pencil}
