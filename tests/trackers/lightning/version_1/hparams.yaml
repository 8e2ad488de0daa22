batch_tokens: 500000000
n_params: 100000000
