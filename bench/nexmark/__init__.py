"""Eight queries of Nexmark, an online auction, on Gazette and on six other ways to run them."""
