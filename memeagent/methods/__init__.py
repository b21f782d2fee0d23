"""Ways to explain a meme, behind `--method`. All share the models, the tools and the harness."""
