general:
  device_category: CPU
pipeline: [ended, cut]
ended:
  pipe_step: {type: SearchPipeStep}
  dataset: {data_path: ramps/images, images: 16, num_workers: 1, decoder: turbo}
  model: {name: "simulated:50", size: 16}
  trainer: {epochs: 1}
  search_algorithm: {type: RandomSearch, policy: {num_samples: 2}}
  search_space:
    hyperparameters:
      - {key: dataset.batch_size, type: CATEGORY, range: [2, 4]}
cut:
  pipe_step: {type: SearchPipeStep}
  trainer: {epochs: 1}
  search_algorithm: {type: RandomSearch, policy: {num_samples: 3}}
  search_space:
    hyperparameters:
      - {key: dataset.prefetch_factor, type: INT, range: [1, 64]}
