# PERM at laptop scale: alone, mixed with its sub-tasks, with auxiliary heads, and by the hill climber.
family: perm
scale: laptop
budgets: [250, 1k, 4k, 16k]
seeds: 3
tasks:
  perm: {budgets: [1k, 4k, 16k, 64k], train: {steps: 8000}}
arms:
  alone: {}
  # The composed task gets only its share of each batch, so the mix needs more steps.
  mixed: {subtasks: 8k, train: {steps: 20k}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  climber: {learner: climber, budgets: [1, 2, 4, 8, 16]}
