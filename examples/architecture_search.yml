# Search a YOLO's depth and width under a quota, tune the learning rate, then train the two best at once:
#   loaderbench experiment examples/architecture_search.yml
#
# It is small enough for two cores, and far too small to learn anything. For real work, raise the size and the epochs.
general:
  parallel_search: true
  parallel_fully_train: true
  requires: [ultralytics, optuna]
  quota: params < 3000 and flops < 0.5 and latency < 1000 # the widest candidates have too many parameters

pipeline: [nas, hpo, fully_train]

nas:
  pipe_step:
    type: SearchPipeStep
  dataset:
    # data_path: coco/coco.yaml
    images: 40 # of the embedded data, if there is no data_path
    batch_size: 8
    num_workers: 1
    drop_last: true
  model:
    size: 96
    model_desc:
      modules: [backbone]
      backbone:
        type: yolov8n
  trainer:
    epochs: 2
  search_algorithm:
    type: BackboneNas
    objective_keys: [mAP, params]
    keep: 2
    range:
      min_sample: 3
      max_sample: 4
  search_space:
    hyperparameters:
      - { key: network.backbone.depth, type: CATEGORY, range: [0.33, 0.67] }
      - { key: network.backbone.base_channel, type: CATEGORY, range: [8, 12, 24] }

hpo:
  pipe_step:
    type: SearchPipeStep
  search_algorithm:
    type: PBTHpo
    policy:
      total_epochs: 6
  search_space:
    hyperparameters:
      - { key: trainer.optimizer.params.lr, type: FLOAT_EXP, range: [1e-3, 1e-2] }

fully_train:
  pipe_step:
    type: TrainPipeStep
    models_folder: "{local_base_path}/output/nas/"
  trainer:
    epochs: 10
    valid_interval: 5
    lr_scheduler:
      type: MultiStepLR
      params: { milestones: [6, 8], gamma: 0.5 }
  evaluator:
    type: Evaluator
