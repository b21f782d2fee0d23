"""`detect`: should a meme be flagged under a policy?"""
