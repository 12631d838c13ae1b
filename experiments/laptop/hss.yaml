# HSS at laptop scale.
family: hss
scale: laptop
model: 50k
search: {low: 500, high: 8k, limit: 64k, max_runs: 12}
arms:
  alone: {}
  # Twice the batch, so that HSS keeps its 32 samples a step.
  mixed: {subtasks: 8k, train: {batch_size: 64}, baseline: alone}
  aux-heads: {model: {aux_heads: true}}
  scratchpad: {format: scratchpad, search: {low: 200, high: 8k, limit: 64k, max_runs: 12}}
  climber: {learner: climber, search: {low: 1, high: 16, max_runs: 16}}
  pencil-mixed: {format: pencil, subtasks: 8k, search: {low: 16, high: 512, max_runs: 10}}
