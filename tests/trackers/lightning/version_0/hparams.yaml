batch_tokens: 50000000
n_params: 10000000
