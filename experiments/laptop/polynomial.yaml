# Evaluating polynomials, direct against a scratchpad (Nye et al. 2021).
family: polynomial
train: {batch_size: 16, max_steps: 8k}    # a low cap, since direct runs may never fit their samples
data: {validation_size: 200, test_size: 500}
budgets: [250, 4k]
seeds: 1
arms:
  direct: {}
  scratchpad: {format: scratchpad}
