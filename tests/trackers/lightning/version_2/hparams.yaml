batch_tokens: 5000000000
n_params: 1000000000
