# HSS at laptop scale: alone, mixed with its sub-task, with auxiliary heads, with a scratchpad, and by the
# hill climber. The step limit lets each arm learn the task from plentiful data.
family: hss
scale: laptop
model: 50k
train: {steps: 1200, batch_size: 64}
search: {low: 500, high: 16k, precision: 2.5, max_runs: 10}
arms:
  alone: {}
  # The composed task gets only half of each batch, so the mix needs twice the steps.
  mixed: {subtasks: 4k, train: {steps: 2400}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad}
  climber: {learner: climber, budgets: [1, 2, 4, 8, 16]}
