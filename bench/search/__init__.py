"""What `tune` and `experiment` share: the space, the quota, Optuna's study and its trials."""
