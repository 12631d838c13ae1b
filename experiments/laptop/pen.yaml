# PEN at laptop scale: alone, mixed with its sub-tasks, with auxiliary heads, and by the hill climber.
family: pen
scale: laptop
budgets: [500, 2k, 8k, 32k]
seeds: 3
tasks:
  cpy: {budgets: [125, 500, 2k], train: {steps: 1500}}
  rcpy: {budgets: [125, 500, 2k], train: {steps: 1500}}
  pe: {budgets: [250, 1k, 4k], train: {steps: 1500}}
  pev: {budgets: [250, 1k, 4k], train: {steps: 1500}}
arms:
  alone: {}
  # The composed task gets only its share of each batch, so the mix needs more steps.
  mixed: {subtasks: 2k, train: {steps: 9000}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  climber: {learner: climber, budgets: [1, 2, 4, 8, 16]}
