# MUL at laptop scale: alone, mixed with its sub-tasks, with auxiliary heads, and by the hill climber.
# `dmul` has only 10,000 problems at this scale, so its test set is smaller.
family: mul
scale: laptop
train: {steps: 6000, batch_size: 64}
data: {test_size: 800}
budgets: [1k, 4k, 16k, 64k]
seeds: 3
tasks:
  dmul: {budgets: [500, 1k, 2k, 6k]}
  add: {budgets: [1k, 4k, 16k]}
arms:
  alone: {}
  # The composed task gets only its share of each batch, so the mix needs more steps.
  mixed: {subtasks: {dmul: 6k, add: 16k}, train: {steps: 15k}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  climber: {learner: climber, budgets: [1, 2, 4, 8, 16]}
