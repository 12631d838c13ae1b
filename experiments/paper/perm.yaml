# PERM alone and mixed with its sub-tasks, at the sizes of Thomm et al. (2024).
family: perm
scale: paper
budgets: [150k, 230k, 1m, 1.5m, 2m]
seeds: 3
tasks:
  perm-pe: {budgets: [10k, 20k, 40k, 80k]}
  pem: {budgets: [10k, 20k, 40k, 80k]}
  per: {budgets: [37500, 75k, 150k, 300k]}
arms:
  alone: {}
  mixed:
    subtasks: {perm-pe: 40k, pem: 40k, per: 150k}
