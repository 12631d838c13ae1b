# HSS alone and mixed with its sub-task, at the sizes of Thomm et al. (2024).
family: hss
scale: paper
budgets: [25k, 50k, 100k, 200k]
seeds: 3
tasks:
  sse: {budgets: [6250, 12500, 25k, 50k]}
arms:
  alone: {}
  mixed:
    subtasks: {sse: 25k}
