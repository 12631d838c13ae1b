# PEN at laptop scale.
family: pen
scale: laptop
search: {low: 100, high: 2k, max_runs: 8}
tasks:
  pen: {search: {low: 2k, high: 64k, limit: 256k, max_runs: 8}}
arms:
  alone: {}
  mixed: {subtasks: 2k, mixing: samples}
  aux-heads: {model: {aux_heads: true}, search: {low: 2k, high: 32k, limit: 128k, max_runs: 8}}
  scratchpad: {format: scratchpad, search: {low: 200, high: 4k, max_runs: 8}}
  climber: {learner: climber, budgets: [1, 3], seeds: 8}
  pencil-mixed:
    format: pencil
    subtasks: 2k
    search: {low: 16, high: 512, max_runs: 10}
  relabelled-scratchpad-mixed:
    format: scratchpad
    subtasks: 2k
    data: {relabel: true}
    search: {low: 2, high: 32, max_runs: 10}
    baseline: alone
