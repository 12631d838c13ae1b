# The recipe search for PEN. Recipes are ranked by validation accuracy.
family: pen
measure_subtasks: false
budgets: [8, 256]
seeds: 1
train: {steps: 3000, eval_every: 250}
arms:
  mixed: {subtasks: 2k}
  subtasks-first: {subtasks: 2k, order: subtasks-first}
  looped-mixed: {subtasks: 2k, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: pen, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: 2k, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: 2k}
  scratchpad-pooled: {format: scratchpad, subtasks: 2k, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: 2k}
  relabelled-mixed: {subtasks: 2k, data: {relabel: true}}
  relabelled-scratchpad-mixed: {format: scratchpad, subtasks: 2k, data: {relabel: true}}
