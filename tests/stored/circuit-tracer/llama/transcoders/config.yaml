feature_input_hook: mlp.hook_in
feature_output_hook: hook_mlp_out
model_kind: transcoder_set
