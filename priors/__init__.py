"""What is varied: prior expressions and families, designs, and their binding to a model."""
