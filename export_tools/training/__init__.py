"""Training, fine-tuning and export of the bundled networks. Only this folder imports PyTorch."""
