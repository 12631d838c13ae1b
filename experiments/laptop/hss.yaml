# HSS at laptop scale: alone, mixed with its sub-task, with auxiliary heads, and by the hill climber.
family: hss
scale: laptop
model: 50k
train: {steps: 1000, batch_size: 64}
budgets: [200, 800, 2500, 8k, 25k]
seeds: 3
arms:
  alone: {}
  # The composed task gets only its share of each batch, so the mix needs more steps.
  mixed: {subtasks: 4k, train: {steps: 2000}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  climber: {learner: climber, budgets: [1, 2, 4, 8, 16]}
