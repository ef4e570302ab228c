"""From a CSV file to checked columns: its header, cells, times and usable features."""
