"""What a run looks like on a page or on paper, drawn from its event record."""
