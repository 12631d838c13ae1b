# Decomposition: does a model that has learned PERM learn its sub-task PE from fewer samples?
family: perm
scale: paper
budgets: [1k, 5k, 10k, 20k, 40k, 80k]
seeds: 3
arms:
  from-perm:
    task: perm-pe
    start_from: {task: perm, budget: 2m}
