#include "scheduler/scheduler.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/drafting/drafting.h"
#include "scheduler/token_budget.h"

namespace quern {

namespace {

using namespace std::chrono_literals;
using Clock = ModelPool::Clock;

/// A job waits for a running one to compute their common prefix, if that saves this many tokens.
constexpr int kWorthWaiting = 16;
/// A running job's state is written out at multiples of this length, so that no one write stalls the others.
constexpr int kSaveInterval = 1024;

/// How far two jobs have the same tokens, images and adapters.
int common_length(const EnginePlan& plan, const Prefix& a, const Prefix& b) {
    if (!std::ranges::equal(a.strengths, b.strengths)) return 0;
    const auto length = static_cast<int>(std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin());
    for (int position = 0, image = 0; position < length && !a.images.empty(); ++position) {
        if (plan.count_images(a.tokens.subspan(position, 1)) == 0) continue;
        if (!same_content(a.images[image], b.images[image])) return position;
        ++image;
    }
    return length;
}

}  // namespace

Scheduler::Scheduler(const LoadableModels& models, SchedulerOptions options, Publish publish)
    : options_(std::move(options)), publish_(std::move(publish)), pool_(models, options_.memory) {
    if (!options_.cache_folder.empty())
        folder_.emplace(options_.cache_folder, options_.cache_folder_bytes, options_.warn);
    status_.models.resize(models.size());
    update_status();
}

void Scheduler::load(int model) {
    const bool has_room = pool_.start_loading(model);
    QUERN_ASSERT(has_room);
    while (!pool_.finish_loading(1h)) continue;
    ++status_.models[model].loads;
    update_status();
}

void Scheduler::turn() {
    for (const auto& job : jobs_) {
        if (job->is_abandoned()) end(*job, Finish::Abandoned);
    }
    take_loaded_model();
    admit();
    restore();
    report();
    const Clock::time_point start = Clock::now();
    for (int model = 0; model < pool_.size(); ++model) {
        if (pool_[model].running == 0) continue;
        step(model);
        report();
    }
    last_steps_ = Clock::now() - start;
    unload_idle_models();
}

void Scheduler::cancel_all(const std::string& reason) {
    for (const auto& job : jobs_) end(*job, Finish::Unavailable, reason);
    report();
}

void Scheduler::take_loaded_model() {
    const std::optional<int> model = pool_.loading();
    if (!model) return;
    try {
        if (pool_.finish_loading(running_ > 0 ? 0ms : 10ms)) ++status_.models[*model].loads;
    } catch (const std::exception& error) {
        const std::string cause = fmt::format("cannot load the model: {}", error.what());
        options_.warn(cause);
        for (const auto& job : jobs_) {
            if (job->model() == *model) end(*job, Finish::Unavailable, cause);
        }
    }
}

void Scheduler::admit() {
    if (running_ == 0) is_full_ = false;
    std::map<int64_t, int> running_by_request;
    for (const auto& job : jobs_) {
        job->awaited_length.reset();
        if (job->is_running()) ++running_by_request[job->request];
    }
    const int most_for_one = options_.parallel - options_.parallel / 4;  // the rest are kept for other requests
    for (const auto& job : jobs_) {
        if (is_full_ || running_ >= options_.parallel) return;
        if (job->is_running() || job->finish()) continue;
        if (job->request > 0 && running_by_request[job->request] >= most_for_one) continue;
        const Admission admission = admit(*job);
        // Nothing overtakes a job that waits for memory, or it might never get any.
        if (admission == Admission::Blocked) return;
        if (admission == Admission::Started) ++running_by_request[job->request];
    }
}

Scheduler::Admission Scheduler::admit(Job& job) {
    ModelPool::Member& member = pool_[job.model()];
    const EnginePlan& plan = member.source->plan;
    job.shared_length = 0;
    if (!member.engine) {
        if (pool_.loading()) return Admission::Skipped;
        return fits_beside_running_jobs(job) && pool_.start_loading(job.model()) ? Admission::Skipped
                                                                                 : Admission::Blocked;
    }

    const Prefix prefix = job.generation().reusable_prefix();
    BestSource source(prefix);
    Job* leader = nullptr;
    int common = 0;
    for (Job* other : running_on(job.model())) {
        source.consider(other->sequence());
        const int length = common_length(plan, prefix, other->generation().reusable_prefix());
        job.shared_length = std::max(job.shared_length, length);
        if (length > std::max(common, other->sequence().length())) std::tie(leader, common) = std::pair(other, length);
    }
    if (!fits_beside_running_jobs(job)) return Admission::Blocked;
    for (const PrefixCache::Entry& entry : member.cache.entries()) source.consider(entry.sequence);
    job.is_following =
        leader != nullptr && common >= source.resumable_length() + (job.is_following ? 1 : kWorthWaiting);
    if (job.is_following) {
        leader->generation().stop_at(common);
        leader->awaited_length = std::min(common, leader->awaited_length.value_or(common));
        return Admission::Skipped;
    }
    ++member.running;
    ++running_;
    job.run_in(source.sequence() != nullptr ? source.sequence()->fork() : member.engine->new_sequence());
    return Admission::Started;
}

/// Outputs are not provided for, since most end long before their limit. If too many go on, one is paused.
bool Scheduler::fits_beside_running_jobs(const Job& job) const {
    if (running_ == 0 && !pool_.loading()) return true;
    std::set<int> models;
    if (pool_.loading()) models.insert(*pool_.loading());
    std::map<int, StateAmount> states;  // by model
    for (const auto& other : jobs_) {
        if (other.get() != &job && !other->is_running()) continue;
        models.insert(other->model());
        const auto length = static_cast<int>(other->generation().tokens().size());
        states[other->model()] += pool_[other->model()].source->plan.state_for(length, other->shared_length);
    }
    size_t bytes = 0;
    for (const int model : models) {
        const EnginePlan& plan = pool_[model].source->plan;
        if (!plan.capacity().state.holds(states[model])) return false;
        bytes += plan.fixed_bytes() + plan.added_bytes(states[model]);
    }
    return bytes <= pool_.budget() && pool_.gpus_hold(models);
}

void Scheduler::restore() {
    const Clock::time_point deadline = Clock::now() + std::max(options_.restore_slice, last_steps_);
    for (const auto& job : jobs_) {
        if (job->is_running() && !job->is_ready()) restore(*job, deadline);
    }
}

void Scheduler::restore(Job& job, Clock::time_point deadline) {
    const ModelPool::Member& member = pool_[job.model()];
    SchedulerStatus::Model& counts = status_.models[job.model()];
    if (folder_) {
        SavedState saved(*folder_, *member.engine, member.source->identity);
        if (!job.restoration) {
            job.restoration =
                saved.begin_restoring(job.sequence(), job.generation().reusable_prefix(),
                                      [&](const StateAmount& amount) { return pool_.make_room(job.model(), amount); });
        }
        if (job.restoration) {
            if (!saved.advance(*job.restoration, deadline)) return job.restoration.reset();
            if (!job.restoration->unread.empty()) return;
            counts.restored_tokens += job.restoration->sequence.length() - job.sequence().length();
            job.sequence() = std::move(job.restoration->sequence);
            job.restoration.reset();
        }
    }
    if (!job.has_started()) {
        counts.prompt_tokens += job.usage().prompt_tokens;
        counts.cached_tokens += job.sequence().length();
    }
    job.become_ready();
}

std::vector<Job*> Scheduler::running_on(int model) const {
    std::vector<Job*> running;
    for (const auto& job : jobs_) {
        if (job->model() == model && job->is_running()) running.push_back(job.get());
    }
    return running;
}

std::vector<Engine::Input> Scheduler::next_inputs(int model, std::span<Job* const> jobs) const {
    std::vector<Demand> demands;
    int generating = 0;
    for (Job* job : jobs) {
        Generation& generation = job->generation();
        const int unread = generation.unread_tokens();
        demands.push_back({unread, static_cast<int>(generation.next_input().tokens.size()),
                           job->awaited_length ? *job->awaited_length - job->sequence().length() : unread});
        generating += unread == 1 ? 1 : 0;
    }
    const auto is_streaming = [](const auto& job) { return job->is_running() && job->usage().output_tokens > 0; };
    int budget = pool_[model].engine->capacity().batch.rows;
    if (std::ranges::any_of(jobs_, is_streaming)) budget = std::min(budget, generating + options_.chunk_beside_streams);

    std::vector<Engine::Input> inputs;
    for (size_t i = 0; const int share : share_tokens(demands, budget))
        inputs.push_back(jobs[i++]->generation().next_input(share));
    return inputs;
}

void Scheduler::step(int model) {
    while (true) {
        std::vector<Job*> jobs = running_on(model);
        std::erase_if(jobs, [](const Job* job) { return !job->is_ready(); });
        if (jobs.empty()) return;
        // The engine has room for only so many rows of logits, and a prompt that is being scored could take them all.
        std::stable_partition(jobs.begin(), jobs.end(),
                              [](Job* job) { return job->generation().unread_tokens() == 1; });
        std::vector<Engine::Input> inputs = next_inputs(model, jobs);
        const StateAmount needed = pool_[model].engine->state_needed(inputs);
        if (pool_.has_room(model, needed)) return compute(model, jobs, inputs, needed);
        if (!pool_.evict_for(model, needed)) shed_load();
    }
}

/// Drafts push cached sequences out for only a small part of the state. They never pause a job, or unload a model.
int Scheduler::make_room_for_drafts(int model, std::span<Generation* const> generations, const StateAmount& needed) {
    constexpr size_t kPartOfState = 8;
    Engine& engine = *pool_[model].engine;
    const size_t little = (pool_.budget() - engine.fixed_bytes()) / kPartOfState;
    const Drafting& drafting = engine.drafting();
    const int worth_evicting_for = drafting.most_that_fit(
        generations, [&](const StateAmount& extra) { return engine.added_bytes(extra) <= little; });
    const StateAmount wished = drafting.extra_state(generations, std::max(worth_evicting_for, 1)) += needed;
    while (!pool_.has_room(model, wished) && pool_.evict_for(model, wished, /*may_unload=*/false)) continue;
    return drafting.most_that_fit(generations,
                                  [&](StateAmount extra) { return pool_.has_room(model, extra += needed); });
}

void Scheduler::compute(int model, std::span<Job* const> jobs, std::span<Engine::Input> inputs,
                        const StateAmount& needed) {
    SchedulerStatus::Model& counts = status_.models[model];
    std::vector<int> lengths;
    std::vector<Generation*> generations;
    std::vector<DraftCounts> drafts;
    for (Job* job : jobs) {
        lengths.push_back(job->sequence().length());
        generations.push_back(&job->generation());
        drafts.push_back(job->generation().draft_counts);
        counts.output_tokens -= job->usage().output_tokens;
    }
    const int most_drafted = make_room_for_drafts(model, generations, needed);
    pool_.discard_free_state(/*but=*/model);
    const ExpertCounts experts_before = pool_[model].engine->expert_counts();
    const Stopwatch watch;
    std::optional<std::string> failure;
    try {
        pool_[model].engine->drafting().step(
            generations, inputs, most_drafted,
            [&](size_t input, int position, std::span<const float> logits) { jobs[input]->accept(position, logits); });
    } catch (const std::exception& error) {
        failure = fmt::format("cannot run the model: {}", error.what());
        options_.warn(*failure);
    }
    counts.busy_seconds += watch.seconds();
    ++counts.steps;
    const ExpertCounts experts = pool_[model].engine->expert_counts();
    counts.expert_uses += experts.uses - experts_before.uses;
    counts.expert_reads += experts.reads - experts_before.reads;
    for (size_t i = 0; i < jobs.size(); ++i) {
        Job& job = *jobs[i];
        counts.computed_tokens += std::max(job.sequence().length() - lengths[i], 0);
        counts.drafted_tokens += job.generation().draft_counts.tried - drafts[i].tried;
        counts.accepted_tokens += job.generation().draft_counts.accepted - drafts[i].accepted;
        counts.output_tokens += job.usage().output_tokens;
        if (failure) {
            std::ignore = job.sequence().truncate(0);  // the step may have been half done
            job.end(Finish::Unavailable, *failure);
        }
        if (job.finish()) {
            stop(job);
        } else if (job.sequence().length() / kSaveInterval > lengths[i] / kSaveInterval) {
            save(job);
        }
    }
}

void Scheduler::shed_load() {
    std::vector<Job*> youngest_first;
    for (auto job = jobs_.rbegin(); job != jobs_.rend(); ++job) {
        if ((*job)->is_running()) youngest_first.push_back(job->get());
    }
    for (Job* job : youngest_first) {
        if (job->sequence().snapshot_count() > 0) return job->sequence().drop_snapshot();
    }
    Job& youngest = *youngest_first.front();
    if (running_ > 1 || pool_.loading()) {
        stop(youngest);
        ++status_.models[youngest.model()].pauses;
        is_full_ = true;
    } else if (youngest.usage().output_tokens > 0) {
        end(youngest, Finish::ContextFull);  // the context allows for tokens, but not for images
    } else {
        end(youngest, Finish::Refused, "the prompt's images do not fit in memory; use fewer, or raise --memory");
    }
}

void Scheduler::save(const Job& job) {
    const ModelPool::Member& member = pool_[job.model()];
    if (folder_) SavedState(*folder_, *member.engine, member.source->identity).save(job.sequence());
}

void Scheduler::stop(Job& job) {
    ModelPool::Member& member = pool_[job.model()];
    if (member.engine->reads_whole_texts()) std::ignore = job.sequence().truncate(0);  // nothing can reuse it
    save(job);
    member.used = Clock::now();
    member.cache.keep(job.release_sequence(), member.used);
    --running_;
    if (job.finish()) is_full_ = false;
    if (--member.running > 0) return;

    member.engine->forget_inputs();
    std::vector<const Sequence*> cached;
    for (const PrefixCache::Entry& entry : member.cache.entries()) cached.push_back(&entry.sequence);
    status_.models[job.model()].stray_pages = member.engine->state().count_strays(cached);
}

void Scheduler::end(Job& job, Finish finish, const std::string& detail) {
    if (job.finish()) return;
    job.end(finish, detail);
    if (job.is_running()) stop(job);
    is_full_ = false;  // it may be the one that was paused
}

void Scheduler::unload_idle_models() {
    for (int model = 0; model < pool_.size(); ++model) {
        const auto deadline = status_.models[model].unloads_at;
        if (!deadline || *deadline > Clock::now()) continue;
        pool_.unload(model);
        report();
    }
}

void Scheduler::update_status() {
    status_.running_jobs = running_;
    status_.waiting_jobs = 0;
    std::set<int> wanted;
    for (const auto& job : jobs_) {
        if (job->finish()) continue;
        wanted.insert(job->model());
        status_.waiting_jobs += job->is_running() ? 0 : 1;
    }
    for (int model = 0; model < pool_.size(); ++model) {
        const ModelPool::Member& member = pool_[model];
        SchedulerStatus::Model& status = status_.models[model];
        status.is_loaded = member.engine != nullptr;
        status.fixed_bytes = member.engine ? member.engine->fixed_bytes() : 0;
        status.state_bytes = member.engine ? member.engine->state().bytes_in_use() : 0;
        status.cache_entries = static_cast<int>(member.cache.entries().size());
        status.unloads_at.reset();
        if (member.engine && options_.idle_time && !wanted.contains(model))
            status.unloads_at = member.used + std::chrono::duration_cast<Clock::duration>(*options_.idle_time);
    }
    status_.budget = pool_.budget();
    status_.bytes_in_use = pool_.bytes_in_use();
    status_.saved_bytes = folder_ ? folder_->bytes() : 0;
    status_.damaged_pieces = folder_ ? folder_->damaged_count() : 0;
}

void Scheduler::report() {
    for (const auto& job : jobs_) {
        status_.models[job->model()].finished_jobs += job->finish() ? 1 : 0;
        status_.models[job->model()].abandoned_jobs += job->finish() == Finish::Abandoned ? 1 : 0;
    }
    update_status();
    publish_(status_);
    for (const auto& job : jobs_) job->report();
    jobs_.remove_if([](const auto& job) { return job->finish().has_value(); });
}

}  // namespace quern
