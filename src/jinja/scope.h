#pragma once

#include <memory>
#include <string_view>

#include "base/error.h"
#include "jinja/value.h"

namespace quern::jinja {

/// Lets values refer to something on the interpreter's stack without owning it, which could form a cycle. A template
/// can keep such a value in a namespace for too long; using it then is an error.
template <class T>
class Lender {
public:
    class Loan {
    public:
        explicit Loan(const std::shared_ptr<T*>& lent) : lent_(lent) {}

        T& get(std::string_view what) const {
            const std::shared_ptr<T*> lent = lent_.lock();
            if (!lent) fail("using a {} after its block has ended is not supported", what);
            return **lent;
        }

    private:
        std::weak_ptr<T*> lent_;
    };

    Lender() = default;
    Lender(const Lender&) = delete;
    Lender& operator=(const Lender&) = delete;

    /// `owner` is the object that holds this lender.
    Loan lend(Budget& budget, T& owner) {
        if (!lent_) lent_ = make_metered<T*>(budget, &owner);
        return Loan(lent_);
    }

private:
    std::shared_ptr<T*> lent_;
};

/// The variables of one block. Assigning never changes an outer scope.
class Scope {
public:
    explicit Scope(Budget& budget, const Scope* outer = nullptr) : variables_(budget), outer_(outer) {}

    /// `name` must outlive the scope.
    void set(std::string_view name, Value value) { variables_.insert_or_assign(name, std::move(value)); }

    Value get(std::string_view name) const {
        for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
            if (const auto found = scope->variables_.find(name); found != scope->variables_.end()) return found->second;
            budget().step();
        }
        return Undefined{name};
    }

    Lender<Scope>::Loan lend() { return lender_.lend(budget(), *this); }

private:
    Budget& budget() const { return *variables_.get_allocator().budget; }

    MeteredNameMap<Value> variables_;
    const Scope* outer_;
    Lender<Scope> lender_;
};

}  // namespace quern::jinja
