# The recipe search for PEN. Recipes are ranked by validation accuracy.
family: pen
measure_subtasks: false
budgets: [8, 256]
seeds: 1
train: {steps: 4000, batch_size: 32, muon_learning_rate: 0.007, eval_every: 250}
arms:
  mixed: {subtasks: 4k}
  subtasks-first: {subtasks: 4k, order: subtasks-first}
  looped-mixed: {subtasks: 4k, model: {share_layers: true}}
  scratchpad: {format: scratchpad}
  scratchpad-withdrawn: {start_from: {task: pen, format: scratchpad}}
  scratchpad-after-subtasks: {format: scratchpad, subtasks: 4k, order: subtasks-first}
  scratchpad-mixed: {format: scratchpad, subtasks: 4k}
  scratchpad-pooled: {format: scratchpad, subtasks: 4k, mixing: samples}
  pencil-mixed: {format: pencil, subtasks: 4k}
  relabelled-mixed: {subtasks: 4k, data: {relabel: true}}
  relabelled-scratchpad-mixed: {format: scratchpad, subtasks: 4k, data: {relabel: true}}
