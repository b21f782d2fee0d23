"""`detect`: does a meme fall under a policy?"""
