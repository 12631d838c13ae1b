# Evaluating polynomials, direct against a scratchpad (Nye et al. 2021).
family: polynomial
train: {steps: 1200, batch_size: 16}
data: {validation_size: 200, test_size: 500}
budgets: [250, 4k]
seeds: 1
arms:
  direct: {}
  scratchpad: {format: scratchpad}
