# The recipe search for MUL. Recipes are ranked by validation accuracy.
family: mul
measure_subtasks: false
budgets: [8, 256, 1k]
seeds: 1
model: {layers: 4, heads: 4}
train: {steps: 2500, batch_size: 64, decay_share: 0.5, eval_every: 500}
data: {test_size: 800}
arms:
  mixed: {subtasks: {dmul: 6k, add: 32k}}
  subtasks-first: {subtasks: {dmul: 6k, add: 32k}, order: subtasks-first}
  looped-mixed: {subtasks: {dmul: 6k, add: 32k}, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: mul, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: {dmul: 6k, add: 32k}, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: {add: 32k}}
  scratchpad-pooled: {format: scratchpad, subtasks: {add: 32k}, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: {add: 32k}}
