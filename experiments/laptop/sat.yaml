# SAT by DPLL: direct, chain of thought, and PENCIL (Yang et al. 2025).
family: sat
train: {batch_size: 8, max_steps: 8k}    # a low cap, since direct runs may never fit their samples
data: {validation_size: 200, test_size: 500}
budgets: [4k]
seeds: 1
arms:
  direct: {}
  cot: {format: scratchpad}
  pencil: {format: pencil}
