# PEN at laptop scale. The step limit lets direct training learn the task from plentiful data.
family: pen
scale: laptop
train: {steps: 4000, batch_size: 32, muon_learning_rate: 0.007, eval_every: 250}
search: {low: 100, high: 2k, max_runs: 8}
tasks:
  pen: {search: {low: 4k, high: 32k, limit: 128k, max_runs: 8}}
arms:
  alone: {}
  # Twice the batch, so that PEN keeps its 32 samples a step.
  mixed:
    subtasks:
      cpy: {budget: 4k, weight: 0.25}
      rcpy: {budget: 4k, weight: 0.25}
      pe: {budget: 4k, weight: 0.25}
      pev: {budget: 4k, weight: 0.25}
    train: {batch_size: 64}
    baseline: alone
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 200, high: 4k, max_runs: 8}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}
