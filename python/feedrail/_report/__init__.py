"""A run's statistics and their views: the HTML page, notebook cells and progress bars."""
