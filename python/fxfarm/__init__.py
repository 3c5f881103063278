"""A compile farm for torch.compile."""
