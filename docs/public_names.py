"""Lists what the reference shows. Each name here is a promise to users, so add one only on purpose.

A key is where to import an object from, after a title if users never import it. Its value has the public members,
and "()" if users call the class.
"""


def _functions(module: str, names: str) -> dict[str, str]:
    return {f"{module}:{name}": "" for name in names.split()}


INTERNAL_PARAMETERS = ("stepping", "any_rows")
_HOOKS = "agents explorations envs wrappers networks observers commands model as_agent pinned_options"

API = {
    "Training": _functions("rlplug", "train resume load list_runs make_env make_agent save"),
    "Scoring and experiments": _functions("rlplug", "evaluate solve compare tune"),
    "Showing and exporting": _functions("rlplug", "play plot table export"),
    "Plugins": _functions("rlplug", "available describe register new check"),
    "SB3": _functions("rlplug_sb3", "as_sb3 from_sb3"),
    "Results": {
        "rlplug:Run": "agent steps path config summary metrics findings evaluate make_env save",
        "An evaluation = rlplug.evaluation.result:Evaluation": """mean_return standard_error reward_per_step
            returns discounted_returns lengths capped swapped_actions info kpis wrapped_returns constraints
            value optimal_value regret""",
        "A comparison = rlplug.experiments.comparison:Comparison": """rows pairs runs best best_on kpis test_envs
            figure test_figure table""",
        "A run of a comparison = rlplug.experiments.results:RunResult": """env agent exploration seed summary
            metrics path error""",
        "A search = rlplug.experiments.search:Tuning": "keeps_limits notes",
        "A solution = rlplug.mdp.solver:Solution": "q values policy start_value value_of model",
        "A table = rlplug.views.text:Table": "columns rows records csv",
        "A finding = rlplug.diagnostics.finding:Finding": "name seen fix",
        "An export = rlplug_onnx.exporter:Export": """path inputs outputs wrappers included_wrappers checked_steps
            close_calls why_not_played run""",
    },
    "Errors": {"rlplug:RlplugError": "suggest", "rlplug:Interrupted": ""},
}

PLUGIN_API = {
    "Hooks": {
        **{f"rlplug_{hook} = rlplug.registry.hooks:rlplug_{hook}": "" for hook in _HOOKS.split()},
        "rlplug:Offer": "() target summary requires max_episode_steps automatic",
    },
    "Agents": {
        "rlplug:Agent": """act learn policy unfit log summary state_dict load_state_dict wrap learns uses_masks
            uses_exploration takes_entry_masks takes_sets keeps_table""",
        "rlplug:StepAgent": "observe explore explore_batch",
        "rlplug:QAgent": "q_values exploring_q_values exploring_q_batch exploring_q_arrays",
    },
    "Mixins that every agent inherits": {
        "rlplug:Defaults": """default_steps default_budget default_exploration default_strategy default_options
            suitability""",
        "rlplug:Tunable": "search_space check_options",
        "rlplug:Evaluable": "sampling_policy action_probabilities has_memory value_estimate",
        "rlplug:Resumable": "resumes_exactly step_sizes",
        "rlplug:Parallel": "n_envs subprocesses",
        "rlplug:WarmStart": "take_over inherited_options warm_options",
    },
    "Protocols that an agent may satisfy": {
        "rlplug:Batched": "explore_arrays observe_arrays",
        "rlplug:Imitator": "imitate",
        "rlplug:Tabular": "key rows first_updates",
        "rlplug:Update": "()",
        "rlplug:Exportable": "traced_act",
        "rlplug:Migratable": "migrate_options migrate_state",
    },
    "What an agent is given": {
        "rlplug:Task": """observation_space action_space env_spaces n_actions gamma steps seed masked masked_by_entry
            time_limit key features observations actions explorer mask_for checked checked_action
            observations_count has_model n_states value_bound never_terminates memory is_warm stored_format
            seeds_globals wrapper_statistics require_replay_memory""",
        "task.observations = rlplug.spaces.observations:ObservationCoder": """why_not_encodable n_features n_numbers
            n_categories features leaves images keyer keys_from_array""",
        "task.actions = rlplug.spaces.actions:ActionCoder": """count action index are_indices check_index sizes
            n_numbers low high compose split from_values categories numbers values is_factored leaves
            discrete_leaves entry_flags offsets is_by_entry action_flags sampler batch_of indices compose_batch
            batch_categories batch_numbers why_not_encodable why_not_enumerable why_not_bounded""",
        "task.explorer = rlplug.exploration.explorer:Explorer": """select observe watches sampler probabilities
            curves strategy step initial_q defer_to_table kernel_inputs advance""",
        "rlplug:Transition": """obs mask action action_index reward next_obs next_mask terminated truncated
            env_index costs info""",
        "rlplug:Transitions": "",
        "rlplug:Demonstration": "advice advice_index later_return",
        "rlplug:Training": "envs copies batches step sync stride stacks_frames model time_limit record",
        "rlplug:Copies": "envs observations masks step reset_infos",
    },
    "Strategies and observers": {
        "rlplug:Exploration": """select probabilities needs_counts initial_q reset observe log state_dict
            load_state_dict default_options warm_options search_space replaces step_bonus bonus_weight
            sees_relative_q logged_exploration kernel kernel_options kernel_memory is_compiled""",
        "rlplug:Choice": "q mask counts obs step progress rng",
        "rlplug:Observer": "start metrics end agent curves first_step timeout",
    },
    "Options": {
        "rlplug:Options": "parse when_not_stored",
        "rlplug:CopyOptions": "",
        "rlplug:Schedule": "falling fixed function terms",
    },
    "Models": {
        "rlplug:ModelEnv": "starts outcomes observation legal_actions state_name action_names grid",
        "rlplug:Model": """explore solve states n_states n_actions observation mask start_state start_probability
            offsets probability next_state reward""",
    },
    "rlplug.tracing": {
        **_functions(
            "rlplug.tracing",
            "traced_step input_space mask_sizes has_traced_act traced_key leaves assemble rollout",
        ),
        "rlplug.tracing:Graph": "torch recall remember",
        "rlplug.tracing:Rows": "",
    },
}

TOOLKIT_API = {
    "Agents": {
        "rlplug.nn:DeepAgent": "saved running",
        "rlplug_dqn.agent:Dqn": "targets loss_gradient online_q target_q",
    },
    "Networks": {
        "rlplug.nn:Network": "() one of_arrays forward backward shrink_inputs weights normalizer backend kind unfit",
        "rlplug.nn:Target": "() follow",
        "rlplug.nn:Optimiser": "() step",
        "rlplug.nn:Parameter": "() value flat backward zero_grad",
        "rlplug.nn:Normalizer": "() update affine",
        "rlplug.nn:Inputs": "numbers codes images sets",
    },
    "Experience": {
        "rlplug.nn:Replay": "() add add_arrays sample take reprioritize gamma n_steps reward_offset",
        "rlplug.nn:Rollout": """() add add_arrays full clear take minibatches advantages actions feed has_terminated
            is_uneventful gamma reward_offset""",
        "rlplug.nn:Batch": "obs action reward discount next_obs mask next_mask weight slot",
        "rlplug.nn:RewardScale": "() observe observe_arrays add refresh unit offset offset_value",
        "rlplug.nn:Lessons": "() fill draw",
    },
    "rlplug.kernels": {
        **_functions("rlplug.kernels", "new_rng uniform normal random_legal best_legal interpolate"),
        "rlplug.kernels:FixedTypes": "() call",
    },
}
